<!-- One plain Maven resolver. Spark's default chain also tries a second repository, slowly. -->
<ivysettings>
  <settings defaultResolver="central"/>
  <resolvers>
    <ibiblio name="central" m2compatible="true"/>
  </resolvers>
</ivysettings>
